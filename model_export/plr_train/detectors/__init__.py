"""The networks that find segments: ActionFormer, BMN, and window classifiers for sensor signals."""
