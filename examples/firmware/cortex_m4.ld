/* As much of the mps2-an386 as a common microcontroller has. */
MEMORY {
  flash (rx) : ORIGIN = 0x00000000, LENGTH = 256K
  ram (rw)   : ORIGIN = 0x20000000, LENGTH = 128K
}
ENTRY(on_reset)

SECTIONS {
  .text : {
    KEEP(*(.vectors))
    *(.text* .rodata*)
    . = ALIGN(4);
    constructors_start = .;
    KEEP(*(.init_array*))
    constructors_end = .;
  } > flash
  .ARM.exidx : { *(.ARM.exidx*) } > flash
  .data : { data_start = .; *(.data*) data_end = .; } > ram AT > flash
  data_in_flash = LOADADDR(.data);
  .bss : { bss_start = .; *(.bss* COMMON) bss_end = .; } > ram
  stack_top = ORIGIN(ram) + LENGTH(ram);
}
