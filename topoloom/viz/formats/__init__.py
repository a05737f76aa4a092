"""How a picture is written: DOT and Mermaid text, and SVG, PNG and PDF made from the DOT."""
