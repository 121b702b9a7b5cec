-- Anyone who opens Grafana can send it SQL, so its role only reads.
CREATE ROLE grafana LOGIN IN ROLE pg_read_all_data;
