# For each seed, a line of seconds and then BayesC's inclusion probabilities. See wide.py.
arguments <- commandArgs(trailingOnly = TRUE)
table <- as.matrix(read.csv(arguments[1]))
terms <- list(list(X = scale(table[, -1]), model = "BayesC"))
for (seed in seq_len(as.integer(arguments[2]))) {
  set.seed(seed)
  seconds <- system.time(fit <- BGLR::BGLR(
    table[, 1], ETA = terms, nIter = 3000, burnIn = 500, thin = 1,
    verbose = FALSE, saveAt = tempfile()
  ))[["user.self"]]
  cat(seconds, fit$ETA[[1]]$d, "\n")
}
