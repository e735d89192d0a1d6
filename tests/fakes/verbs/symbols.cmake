# The symbol versions of libibverbs: the version, the release that brought it, and the symbols that the fake has.
set(RDMASHIM_FAKE_SYMBOLS
    "1.0 0 ibv_create_comp_channel ibv_destroy_comp_channel"
    "1.1 0 ibv_get_device_list ibv_free_device_list ibv_get_device_name ibv_get_device_guid ibv_open_device
           ibv_close_device ibv_get_async_event ibv_ack_async_event ibv_query_device ibv_query_port ibv_query_gid
           ibv_query_pkey ibv_fork_init ibv_alloc_pd ibv_dealloc_pd ibv_reg_mr ibv_rereg_mr ibv_dereg_mr
           ibv_create_cq ibv_resize_cq ibv_destroy_cq ibv_get_cq_event ibv_ack_cq_events ibv_create_srq
           ibv_modify_srq ibv_query_srq ibv_destroy_srq ibv_create_qp ibv_modify_qp ibv_query_qp ibv_destroy_qp
           ibv_create_ah ibv_destroy_ah ibv_attach_mcast ibv_detach_mcast"
    "1.5 20 ibv_get_pkey_index"
    "1.6 24 ibv_qp_to_qp_ex"
    "1.7 25 ibv_reg_mr_iova"
    "1.8 28 ibv_reg_mr_iova2"
    "1.9 30 ibv_get_device_index"
    "1.10 31 ibv_query_ece ibv_set_ece"
    "1.11 32 _ibv_query_gid_ex _ibv_query_gid_table"
    "1.12 34 ibv_reg_dmabuf_mr"
    "1.13 35 ibv_is_fork_initialized"
    "1.14 36 ibv_query_qp_data_in_order")

# Writes the linker's version script for one release.
function(rdmashim_fake_version_script release path)
  set(script "")
  set(hide "local: *; ")
  foreach(row IN LISTS RDMASHIM_FAKE_SYMBOLS)
    string(REGEX MATCHALL "[^ \n]+" symbols "${row}")
    list(POP_FRONT symbols version since)
    if(release GREATER_EQUAL since)
      string(APPEND script "IBVERBS_${version} { global: ${symbols}; ${hide}};\n")
      set(hide "")
    endif()
  endforeach()
  file(GENERATE OUTPUT ${path} CONTENT "${script}")
endfunction()
