"""k-means with limits on the cluster sizes."""
