"""Tree-induced features and PCA."""
