"""The requests of each store. A module has `connect(scheme, settings)`, and the `ENVIRONMENT` that it reads.

S3, GCS, Azure and HDFS are reached without Beam's file systems. Those make a client for every call, ask
twice for every read, retry for minutes in silence, and drop files from some listings.
"""
