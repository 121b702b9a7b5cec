apiVersion: 1
datasources:
  - name: Releases
    type: grafana-postgresql-datasource
    url: postgres:5432
    user: grafana
    jsonData: {database: panstream, sslmode: disable, postgresVersion: 1700}
