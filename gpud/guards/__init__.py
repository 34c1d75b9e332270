"""One folder for each sort of running work. Every plan passes all of them."""
