"""Finding which tensor of one model stands for which of the other."""
