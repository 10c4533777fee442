"""Reviews as labels: a sample of links, the precision that its verdicts give, and recalibration."""
