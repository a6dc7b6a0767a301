"""Studies: grids of recipes and seeds, the records that they leave, and their statistics."""
