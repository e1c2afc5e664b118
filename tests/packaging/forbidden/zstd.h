#error "egg::egg must not need zstd"
