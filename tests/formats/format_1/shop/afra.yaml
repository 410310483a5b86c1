name: tiny
events: {path: events, action: action, context: [country]}
entities:
  item: {path: items.csv, categorical: [category, brand], numeric: [price], created: created, available: in_stock}
models:
  afra: {width: 16, layers: 1, length: 8, max_steps: 150, learning_rate: 0.02, warm_start: true}
  ltr: {max_steps: 100, warm_start: true}
  item_knn: {}
evaluation: {diagnostics: false}
