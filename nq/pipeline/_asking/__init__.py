"""What nq.Answerer needs beside a model: the pages, an index of them, and the replies."""
