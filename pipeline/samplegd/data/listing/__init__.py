"""Find the data files behind file names, folders, globs and URLs. No file is opened as Parquet here."""

from samplegd.data.listing.files import File, Listing, Paths, Version, is_path, list_files, paths_in

__all__ = ["File", "Listing", "Paths", "Version", "is_path", "list_files", "paths_in"]
