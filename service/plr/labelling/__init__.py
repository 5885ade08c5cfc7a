"""What the commands that label a folder share: choosing its recordings, and writing the results without harm."""
