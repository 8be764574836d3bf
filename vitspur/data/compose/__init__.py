"""These modules make a Waterbirds set from CUB, its masks and Places, by the method of Sagawa et al. 2020."""
