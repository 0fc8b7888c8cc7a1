"""Tables as people type and save them: delimited text, JSON Lines, and the cells of workbooks."""
