"""Answers drawn for people. Every figure arrives ready; nothing here computes one."""
