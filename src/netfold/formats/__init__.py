"""Containers and schemas that an importer and an exporter share."""
