"""What shipping gains: a model that is picked, averaged and aligned from a few unlabeled examples."""
