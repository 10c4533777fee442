# Neo4j and the completion service. Set NEO4J_PASSWORD and KGDB_TOKEN, here in .env or in the shell:
#   docker compose -f docker/compose.yaml up --build
name: kgdb

services:
  neo4j:
    image: neo4j:2026.08.1
    restart: unless-stopped
    environment:
      NEO4J_AUTH: neo4j/${NEO4J_PASSWORD:?Choose a password of 8 or more characters, without a slash}
      # No usage reports, no broadcasts, and no LOAD CSV from files or addresses.
      NEO4J_dbms_usage__report_enabled: "false"
      NEO4J_dbms_fleet__manager_enabled: "false"
      NEO4J_server_fleet__discovery_enabled: "false"
      NEO4J_client_allow__telemetry: "false"
      NEO4J_dbms_security_allow__csv__import__from__file__urls: "false"
      NEO4J_internal_dbms_cypher__ip__blocklist: 0.0.0.0/0,::/0
    ports:
      - 127.0.0.1:7474:7474
      - 127.0.0.1:7687:7687
    volumes:
      - neo4j-data:/data
      - neo4j-logs:/logs
    healthcheck:
      # The password goes by a variable, which keeps it out of process lists.
      test: [CMD-SHELL, 'NEO4J_PASSWORD="$${NEO4J_AUTH#*/}" cypher-shell -u neo4j "RETURN 1"']
      interval: 15s
      timeout: 15s
      start_period: 2m

  service:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    restart: unless-stopped
    init: true
    depends_on:
      neo4j:
        condition: service_healthy
    # Add --allow-review to accept and reject links.
    command: [--host, 0.0.0.0, --allow-host, service]
    environment:
      NEO4J_URI: bolt://neo4j:7687
      NEO4J_PASSWORD: ${NEO4J_PASSWORD:?Choose a password of 8 or more characters, without a slash}
      KGDB_TOKEN: ${KGDB_TOKEN:?Choose a token of 16 or more characters}
      KGDB_SOURCE: ${KGDB_SOURCE:-world}
      KGDB_NAME: ${KGDB_NAME:-world}
      KGDB_TRAINING: ${KGDB_TRAINING:-}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - models:/data
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  neo4j-data:
  neo4j-logs:
  models:
