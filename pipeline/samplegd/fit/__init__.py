"""From a first guess to the full data's optimum: the one loop that reads, corrects and stops."""
