"""Teaches the shipped backbones from random weights, with YAMNet as the teacher."""
