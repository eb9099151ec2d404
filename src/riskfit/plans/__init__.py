"""DICOM RT Plans to complexity features."""
