- type: node
  id: birch
  capacity: &standard {cpu: 16, memory: 64Gi}
  labels: {country: no, rack: 010}
- type: node
  id: larch
  capacity: *standard
  labels: {country: se, rack: 011}
- type: tenant
  id: shop
  quota: {cpu: 12}
- type: place
  id: cart
  tenant: shop
  count: 2
  resources: {cpu: 2, memory: 4Gi}
  tags: [cart]
  rules:
    - {kind: anti_affinity, tag: cart, scope: country}
