// Each row measures one piece of work and prints its lines. main.cpp gives them their names.
#pragma once

#include "bench/testbed.hpp"

namespace space::bench {

result<> exec_row(testbed& bed);
result<> create_row(testbed& bed);
result<> run_row(testbed& bed);
result<> cold_row(testbed& bed);

result<> sustained_row(testbed& bed);
result<> scale_row(testbed& bed);

result<> output_row(testbed& bed);
result<> copy_row(testbed& bed);

result<> idle_row(testbed& bed);

result<> pause_row(testbed& bed);
result<> snapshot_row(testbed& bed);

result<> branch_row(testbed& bed);
result<> fanout_row(testbed& bed);

result<> rolling_row(testbed& bed);

result<> criu_row(testbed& bed);

result<> https_row(testbed& bed);
result<> download_row(testbed& bed);
result<> connections_row(testbed& bed);

result<> remote_row(testbed& bed);
result<> e2b_row(testbed& bed);

result<> image_row(testbed& bed);

result<> work_row(testbed& bed);

result<> python_row(testbed& bed);
result<> mcp_row(testbed& bed);
result<> interfaces_row(testbed& bed);

result<> microvm_row(testbed& bed);
result<> docker_row(testbed& bed);

result<> scheduler_row(testbed& bed);
result<> cluster_row(testbed& bed);

}  // namespace space::bench
