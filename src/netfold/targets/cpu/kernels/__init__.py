"""Kernel generators. A kernel is a frozen description from which its code follows."""
