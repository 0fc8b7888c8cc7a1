# Usage: Rscript mcd.R FOLDER ROWS COLUMNS GROUPS. Prints the seconds that the fits took.
suppressMessages(library(robustbase))
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
rows <- as.integer(arguments[2])
width <- as.integer(arguments[3])
groups <- as.integer(arguments[4])

data <- matrix(readBin(file.path(folder, "rows"), "double", rows * width), rows, byrow = TRUE)
parts <- split.data.frame(data, rep(seq_len(groups), each = rows / groups))
# alpha is the share kept, to match trim=0.25.
fit <- function(part) covMcd(part, alpha = 0.75)

set.seed(0)
seconds <- Inf
for (round in 1:3) {
  seconds <- min(seconds, system.time(fits <- lapply(parts, fit))[["elapsed"]])
  if (seconds > 2) break
}
writeBin(unlist(lapply(fits, function(f) f$crit), use.names = FALSE), file.path(folder, "objectives"))
writeBin(unlist(lapply(fits, function(f) f$mah), use.names = FALSE), file.path(folder, "squares"))
cat(seconds)
