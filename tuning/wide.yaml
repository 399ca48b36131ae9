# Wide enough to hold bad settings: the space on which the label-free scores are compared.
temperature: {min: 0.5, max: 10, log: true}
weight: {min: 0.03, max: 30, log: true}
learning_rate: {min: 0.0001, max: 0.3, log: true}
