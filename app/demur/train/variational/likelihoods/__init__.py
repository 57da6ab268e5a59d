"""What training does differently for each type of target."""
