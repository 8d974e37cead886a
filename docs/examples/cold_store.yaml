env:
  id: cold_store.py:ColdStore
  observation_names: [inside_C, outside_C, price, hour]
  action_names: [power_kW]
train:
  demonstrations: log.csv
  columns: {episode: day}
eval:
  baselines: {pi: cold_store.py:PI}
  constraints:
    temperature: {max: -18, reduce: max}
