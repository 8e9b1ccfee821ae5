// The flags of a cluster with two copies.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/commands/commands.h"
#include "cli/options/shared.h"

namespace embank::cli {

inline void AddStoreFlags(CLI::App& app, StoreFlags& flags) {
  app.add_option("--etcd", flags.etcd,
                 "The members of the etcd that keeps the catalog of two copies")
      ->type_name("HOST:PORT,...");
  app.add_option("--name", flags.name, "The cluster's name there")->type_name("CLUSTER");
  CLI::Option* ca =
      AddFile(app, "--etcd-ca", flags.ca, "Use TLS to etcd, and trust these certificates");
  CLI::Option* certificate =
      AddFile(app, "--etcd-cert", flags.certificate, "The certificate to show to etcd");
  CLI::Option* key = AddFile(app, "--etcd-key", flags.key, "That certificate's private key");
  certificate->needs(ca)->needs(key);
  key->needs(certificate);
}

inline CLI::App* AddReset(CLI::App& app, ResetFlags& flags) {
  CLI::App* reset =
      app.add_subcommand("reset", "Forget a cluster with two copies whose rows are gone");
  AddStoreFlags(*reset, flags.store);
  AddCredentials(*reset, flags.credentials);
  reset->add_flag("--yes", flags.yes, "Do it");
  return reset->footer(
      "It refuses while a member answers.\n\nExample:\n  embank reset --etcd etcd0:2379 --name ads "
      "--yes");
}

}  // namespace embank::cli
