"""Each check asks one question of a classifier. `listing.CHECKS` lists them."""
