# The source's share in each network's blend. Without `target_ratio`, the two sum to one.
source_ratio: {min: 0.5, max: 0.9}
target_ratio: {min: 0.1, max: 0.5}
