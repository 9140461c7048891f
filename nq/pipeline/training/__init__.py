"""What the Train stage, nq.create_tfrecords and nq.train do."""
