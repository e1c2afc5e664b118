# A boot sector that enters 64-bit mode with AVX-512 enabled, copies the SECTORS that follow it on
# the disk to BASE, and calls ENTRY. Bochs's own loader garbles an image of more than 128 KiB.

        .code16
        cli
        xor     %ax, %ax
        mov     %ax, %ds

        # Map the first 128 MiB onto themselves, in pages of 2 MiB.
        mov     %ax, %es
        mov     $0x1000, %di
        mov     $0x3000, %cx
        cld
        rep stosb
        movl    $0x2003, 0x1000
        movl    $0x3003, 0x2000
        mov     $0x3000, %di
        mov     $0x83, %eax
1:      mov     %eax, (%di)
        add     $0x200000, %eax
        add     $8, %di
        cmp     $0x3200, %di
        jne     1b
        mov     $0x1000, %eax
        mov     %eax, %cr3

        mov     $0x40620, %eax          # PAE, OSFXSR, OSXMMEXCPT, OSXSAVE
        mov     %eax, %cr4
        mov     $0xc0000080, %ecx       # EFER: long mode
        rdmsr
        or      $0x100, %eax
        wrmsr
        lgdt    descriptor
        mov     $0x80000013, %eax       # paging and protection, with the FPU present
        mov     %eax, %cr0
        ljmp    $8, $long_mode

        .code64
long_mode:
        xor     %ecx, %ecx
        xor     %edx, %edx
        mov     $0xe7, %eax             # XCR0: x87, SSE, AVX and the three AVX-512 states
        xsetbv

        mov     $BASE, %edi
        mov     $1, %ebx
2:      mov     $0x1f2, %dx             # ATA: one sector, at block %ebx of the first drive
        mov     %ebx, %esi
        shl     $8, %esi
        inc     %esi
        mov     $4, %ecx
3:      mov     %esi, %eax
        out     %al, %dx
        shr     $8, %esi
        inc     %edx
        loop    3b
        mov     $0xe0, %al
        out     %al, %dx
        inc     %edx
        mov     $0x20, %al              # read
        out     %al, %dx
4:      in      %dx, %al
        and     $0x88, %al              # until it has data and is not busy
        cmp     $8, %al
        jne     4b
        mov     $0x1f0, %dx
        mov     $256, %ecx
        rep insw
        inc     %ebx
        cmp     $SECTORS, %ebx
        jbe     2b

        mov     $0x400000, %esp
        mov     $ENTRY, %eax
        call    *%rax

segments:
        .quad   0, 0x00209a0000000000
descriptor:
        .word   15
        .long   segments

        .org    510
        .word   0xaa55
