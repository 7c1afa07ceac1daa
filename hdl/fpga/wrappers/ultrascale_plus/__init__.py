"""An adapter from the DMA engine to the PCIe core of AMD's UltraScale+ devices."""
