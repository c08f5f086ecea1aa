"""Who is in each cluster: column profiles, decision rules and members."""
