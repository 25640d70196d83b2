# Rscript susie_sets.R FOLDER: for each N.csv (y, then X), write N.out for fine_mapping.py.
# Each of its lines holds the columns of one credible set.
suppressMessages(library(susieR))
for (path in list.files(commandArgs(TRUE)[1], "csv$", full.names = TRUE)) {
  table <- as.matrix(read.csv(path, header = FALSE, colClasses = "numeric"))
  fit <- susie(table[, -1], table[, 1])
  writeLines(vapply(fit$sets$cs, paste, "", collapse = " "), sub("csv$", "out", path))
}
