# Rscript susie.R FOLDER: for each N.csv (y, then X), write N.out for quality.py.
# Its one row for each coefficient, the intercept first, holds: the seconds, whether the
# coefficient is selected, its posterior mean, and the ends of its 95% interval.
suppressMessages(library(susieR))
set.seed(0)
for (path in list.files(commandArgs(TRUE)[1], "csv$", full.names = TRUE)) {
  table <- as.matrix(read.csv(path, header = FALSE))
  X <- table[, -1]
  # The default of 10 effects would be too few for the dense design.
  seconds <- system.time(fit <- susie(X, table[, 1], L = 30))[["elapsed"]]
  leads <- vapply(fit$sets$cs, function(set) set[which.max(fit$pip[set])], 0)
  selected <- fit$pip > 0.5 | seq_len(ncol(X)) %in% leads
  ends <- t(apply(susie_get_posterior_samples(fit, 1000)$b, 1, quantile, c(0.025, 0.975)))
  write.table(
    cbind(seconds, c(TRUE, selected), coef(fit), rbind(0, ends)),
    sub("csv$", "out", path), row.names = FALSE, col.names = FALSE
  )
}
