"""What it takes to be right inside other packages' loaders and trainers."""
