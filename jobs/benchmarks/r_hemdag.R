# Time R HEMDAG's isodescensTAU. Arguments: edges.tsv (parent, child) and scores.tsv.
# Prints the seconds a protein.
suppressMessages(library(HEMDAG))
files <- commandArgs(trailingOnly = TRUE)
edges <- as.matrix(read.delim(files[1], header = FALSE))
scores <- as.matrix(read.delim(files[2], check.names = FALSE))
rownames(scores) <- paste0("p", seq_len(nrow(scores)))
dag <- graph::ftM2graphNEL(edges)
seconds <- system.time(capture.output(invisible(tpr.dag(
  scores, dag, root = root.node(dag),
  positive = "descendants", bottomup = "tau", topdown = "gpav", t = 0.5
))))[["elapsed"]]
cat(seconds / nrow(scores), "\n")
