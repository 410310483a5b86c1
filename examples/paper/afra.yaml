# The comparison of the AFRA paper's Tables 1 to 3, on the simulated shop. See docs/paper.md.
#   afra simulate examples/paper/shop
#   afra run examples/paper/afra.yaml --output out
#   python examples/paper/tables.py out
# For your own log, replace everything above `models` with your config's sections.
name: paper
events:
  path: shop/events/*.parquet
  action: action
  entity: entity
  context: [premise, country, device]
entities:
  article:
    path: shop/articles.parquet
    categorical: [brand, category, colour]
    numeric: [price]
    vector: image
  outfit:
    path: shop/outfits.parquet
    categorical: [creator, style, colour]
    numeric: [price]
    members: {path: shop/outfit_articles.parquet, entity: article, parent: outfit_id, member: article_id}
    created: created_at
    available: in_stock
  creator:
    members: {path: shop/outfits.parquet, entity: outfit, parent: creator, member: item_id}
recommend: {entity: outfit, actions: [click], category: style}
split: {test_days: 1, catch_up: false}
evaluation: {diagnostics: false}

models:
  afra: {}
  # Table 1
  afra_paper: {}
  afra_paper_outfits: {kind: afra_paper, history: [outfit]}
  ltr: {}
  ltr_recency: {kind: ltr, recency: true}
  content_knn: {}
  item_knn: {}
  sasrec: {}
  sasrec_outfits: {kind: sasrec, history: [outfit]}
  popularity: {}
  # Table 2
  sampled_softmax: {kind: afra_paper, loss: sampled_softmax, negatives: 30}
  bce: {kind: afra_paper, loss: bce, negatives: 30}
  bpr: {kind: afra_paper, loss: bpr, negatives: 30}
  top1: {kind: afra_paper, loss: top1, negatives: 30}
  # Table 3
  age_feature: {kind: afra_paper, age_feature: true}
  age_decay: {kind: afra_paper, half_life_days: 21}
