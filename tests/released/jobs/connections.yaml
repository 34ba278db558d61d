connections:
  shop: {url: "sqlite:///shop.db"}
profiles:
  sqlite:
    shop: {url: "sqlite:///shop.db"}
  postgresql:
    shop: {url: "postgresql://levada:${env:SHOP_PASSWORD}@<postgresql>"}
  mariadb:
    shop: {url: "mysql://levada:${env:SHOP_PASSWORD}@<mariadb>"}
