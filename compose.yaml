# Three identical nodes that meet by mDNS. `docker compose up --scale node=5` adds two.
services:
  node:
    build:
      context: .
      args:
        - BUILD_IMAGE
        - RUNTIME_IMAGE
    deploy:
      replicas: 3
    init: true
    environment:
      # The first node to start makes the key.
      MR_KEY_FILE: /key/key
      MR_HTTP: 0.0.0.0:7461
    ports:
      # A free port for each node's dashboard, on the host's loopback only.
      - 127.0.0.1::7461
    volumes:
      - key:/key
      # Each node has a data volume of its own.
      - /data

volumes:
  key:
