"""The records that commands produce, and the folder that keeps them."""
