# FixBi's settings in the fast recipe, at their defaults. Copy this file and change them.
method: fixbi
recipe: fast
source_ratio: 0.7
warmup_share: 0.5
initial_temperature: 5
learning_rate: 0.003
stages:
  mcc: # the model that FixBi starts from
    temperature: 2.5
    weight: 1
