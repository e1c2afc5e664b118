#error "egg::egg must not need nlohmann-json"
