"""The data server. Its command line is the public interface; these modules are not."""
