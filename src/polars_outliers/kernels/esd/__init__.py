"""The generalised extreme Studentised deviate test of each group."""
