# Usage: Rscript lts.R FOLDER ROWS PREDICTORS. Prints the seconds that the fits took.
suppressMessages(library(robustbase))
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
rows <- as.integer(arguments[2])
width <- as.integer(arguments[3]) + 1

# A row holds the predictors, the response and the group.
values <- readBin(file.path(folder, "rows"), "double", rows * (width + 1))
data <- matrix(values, rows, byrow = TRUE)
parts <- split.data.frame(data[, seq_len(width)], data[, width + 1])
# alpha is the share kept, to match trim=0.25.
fit <- function(part) coef(ltsReg(part[, -width], part[, width], alpha = 0.75, mcd = FALSE))

set.seed(0)
seconds <- system.time(lines <- vapply(parts, fit, numeric(width)))[["elapsed"]]
writeBin(as.vector(lines), file.path(folder, "lines"))
cat(seconds)
