# Fifteen combinations, at the recipe's learning rate.
temperature: [1, 2, 2.5, 3, 4]
weight: [0.5, 1, 2]
learning_rate: null
